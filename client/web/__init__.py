"""pyweb's dashboard and metrics. The server answers in JSON, and the scripts in `static/` draw it."""
