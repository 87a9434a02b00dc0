"""llama.cpp's server, from the xllamacpp wheel: FILE PORT KEY WINDOW.

conda-forge's build uses no AVX, and writes several times more slowly.
"""

import sys
import threading

import xllamacpp

file, port, key, window = sys.argv[1:]
parameters = xllamacpp.CommonParams()
parameters.model.path = file
parameters.hostnames, parameters.port, parameters.api_keys = ["127.0.0.1"], int(port), [key]
parameters.n_ctx, parameters.n_parallel, parameters.sampling.temp = int(window), 1, 0
server = xllamacpp.Server(parameters)
threading.Event().wait()
