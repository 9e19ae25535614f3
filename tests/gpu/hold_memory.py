"""`hold_memory.py BYTES` takes all of the first GPU's free memory but that much, says so, and waits to be killed."""

import ctypes
import sys
import time

SECONDS_MAX = 600  # So that the memory comes back even if the check that started this is killed.


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            sys.exit(f"{name} failed with status {status}")

    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    held = max(free.value - int(sys.argv[1]), 1)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(held))
    print(f"holding {held} bytes", flush=True)
    time.sleep(SECONDS_MAX)


if __name__ == "__main__":
    main()
