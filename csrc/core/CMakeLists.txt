add_library(ckconv_core STATIC problem.cc)
