"""HTCondor's Python bindings, as a layer over our client and ClassAds.

`pymaster aliases` writes a module for each of MODULES, which replaces itself with the one of that name here.
"""

import sys

MODULES = ("htcondor2", "classad2", "htcondor", "classad")
# The interpreter that has pybatchd. An alias sets it, because its program may run in another environment.
interpreter = sys.executable
