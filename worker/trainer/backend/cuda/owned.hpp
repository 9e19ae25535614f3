#pragma once

#include <memory>
#include <type_traits>

namespace hone::trainer::gpu {

template <auto Destroy>
struct DestroyWith {
  // Its status is dropped: after a fault every call fails, and the first failure has been reported.
  void operator()(auto* handle) const { static_cast<void>(Destroy(handle)); }
};

// A handle of a CUDA library, with the function that gives it back.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Destroy>>;

}  // namespace hone::trainer::gpu
