add_library(ckconv_core STATIC problem.cc tensor_problems.cc)
