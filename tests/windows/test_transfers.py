"""The input cache and transfer plugins on Windows."""

import os

PLUGIN = """
    @if "%~1" == "-classad" (echo SupportedMethods = "note") else (echo fetched> "%~2")
"""


def test_a_cached_input_is_copied_for_each_job_and_a_plugin_fetches_a_url(pool):
    pool.configure(f"FILETRANSFER_PLUGINS = {pool.write('plugin.bat', PLUGIN)}", name="60-plugins")
    pool.run("pyreconfig")
    data = os.urandom(200_000)
    (pool.work / "asset").write_bytes(data)
    pool.write("copy.bat", "@copy /b asset back >nul\n@echo spoiled>> asset\n@del asset\n@type text")
    files = "transfer_common_input = asset\ntransfer_input_files = note://host/text\noutput = out"
    for is_cached in (False, True):
        job = pool.wait_for_history(pool.submit(f"executable = copy.bat\n{files}\nqueue"))
        assert (pool.work / "back").read_bytes() == data and pool.read("out").split() == ["fetched"]
        assert (job["BytesSent"] < len(data)) == is_cached
