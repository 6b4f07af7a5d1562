# llama-cpp-python insists on building llama.cpp's common library, which takes minutes and which
# it never loads. A plain variable outranks its cached one.
set(LLAMA_BUILD_COMMON OFF)
