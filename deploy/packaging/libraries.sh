#!/usr/bin/env bash
# Sourced by the scripts beside it: whose a shared library is, by its name.

is_glibc() { [[ $1 =~ ^(ld-linux.*|lib(anl|c|dl|m|mvec|pthread|resolv|rt|util))\.so ]]; }

is_nvidia() { [[ $1 =~ ^lib(cublas|cuda|cudnn|nccl|nvidia|nvJitLink|nvrtc) ]]; }
