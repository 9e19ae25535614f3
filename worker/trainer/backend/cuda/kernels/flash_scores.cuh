#pragma once

// What the flash kernels agree on: which block takes which tile, which pairs of tokens see each other, and how a dot
// product becomes a score.

#include "worker/trainer/backend/alibi.hpp"
#include "worker/trainer/backend/cuda/kernels/flash_tiles.cuh"

namespace hone::trainer::gpu::flash {

inline constexpr float log2_e = 1.4426950408889634F;

enum class Owner { queries, keys };

// One launch's constants.
struct Walk {
  AttentionShape shape;
  const RowTile* tiles;
  int section_heads;  // See launch_walk.
  int group;          // Query heads for each key head.
  // A token sees the partners of its row that lie from `low` to `high` tokens after it.
  int low;
  int high;
  float log2_scale;  // The softmax works in powers of two.
};

// What one block works on. Tokens are counted from the start of its row.
template <class C>
class Block {
 public:
  __device__ __forceinline__ explicit Block(const Walk& walk, unsigned index = blockIdx.x)
      : walk_(walk),
        tile_(walk.tiles[index / walk.section_heads]),
        head_(static_cast<int>(blockIdx.y * walk.section_heads + index % walk.section_heads)),
        // The shuffle shows the compiler that the branches on this value never split a warp.
        warp_first_(__shfl_sync(0xffffffffU, tile_.first + warp_offset<C>(), 0)) {
    ptx::note_shared_memory<C::shared_bytes, C::multiprocessor_bytes>();
  }

  __device__ __forceinline__ const RowTile& tile() const { return tile_; }
  // A query head or a key head, as the block owns queries or keys.
  __device__ __forceinline__ int head() const { return head_; }
  __device__ __forceinline__ int token(int m, int lower) const { return warp_first_ + thread_row(m, lower); }

  // The partners that some token of the tile sees. No other is even loaded.
  __device__ __forceinline__ int partners_begin() const { return std::max(tile_.first + walk_.low, 0); }
  __device__ __forceinline__ int partners_end() const {
    return std::min(tile_.first + tile_tokens + walk_.high, tile_.length);
  }

  // A head of the row, where the matrix's heads of that kind start at `column`.
  __device__ __forceinline__ HeadRows rows(const Tensor& matrix, int64_t column, int head) const {
    const auto head_size = static_cast<int>(walk_.shape.head_size);
    const int offset = head * head_size;
    return {at<uint16_t>(matrix, tile_.row_start, column + offset), static_cast<int>(matrix.stride), tile_.length,
            head_size};
  }

  // The same block, read from the table again. The compiler would otherwise hold addresses from before the walk until
  // after it, and has no registers to spare for them. The shuffle hides from it that the index is the same.
  __device__ __forceinline__ Block afresh() const {
    return Block(walk_, __shfl_sync(0xffffffffU, static_cast<int>(blockIdx.x), 0));
  }

  // Writes the block's results to its own head of a matrix.
  template <class T>
  __device__ __forceinline__ void write(const Outputs<C>& sums, const Tensor& matrix, int64_t column) const {
    __syncthreads();
    const Block again = afresh();
    write_outputs<T, C>(sums, again.rows(matrix, column, 0).later_head(again.head_), again.tile_.first);
  }

  // Whether some token of this warp sees a partner in the step that starts at `partner`.
  __device__ __forceinline__ bool warp_sees(int partner) const {
    const int ahead = partner - warp_first_;
    return warp_first_ < tile_.length && ahead + C::step > walk_.low && ahead - C::warp_tokens < walk_.high;
  }

  // Turns a step's dot products into scores that lack only the scale, with minus infinity for the pairs that do not
  // see each other. All three kernels get their scores here, so this is the place for any other change to them, such as
  // a soft cap. Each change is a branch that the whole warp takes or skips, and needs no kernel of its own.
  __device__ __forceinline__ void score(Scores<C>& dots, int partner, int query_head) const {
    if (walk_.shape.alibi_max > 0) {
      // The slope is in the unit of the dot products. It is worked out in each step, to spare other models a register.
      const float slope = __fdividef(alibi_slope(walk_.shape, query_head), walk_.shape.scale);
      const auto ahead = static_cast<float>(partner + thread_column(0, 0) - token(0, 0));
      for_each_element<C, C::step>([&](int m, int n, int i) {
        const int further = 8 * n + i % 2 - 16 * m - 8 * (i / 2);
        dots[m][n][i] -= slope * fabsf(ahead + static_cast<float>(further));
      });
    }
    if (warp_sees_all(partner)) return;
    const int origin = partner + thread_column(0, 0);
    for_each_element<C, C::step>([&](int m, int n, int i) {
      const int least = token(m, i / 2) + walk_.low - origin;
      const int most = std::min(token(m, i / 2) + walk_.high, tile_.length - 1) - origin;
      if (8 * n + i % 2 < least || 8 * n + i % 2 > most) dots[m][n][i] = -INFINITY;
    });
  }

 private:
  __device__ __forceinline__ bool warp_sees_all(int partner) const {
    const int ahead = partner - warp_first_;
    return ahead - (C::warp_tokens - 1) >= walk_.low && ahead + C::step - 1 <= walk_.high &&
           partner + C::step <= tile_.length;
  }

  const Walk& walk_;
  RowTile tile_;
  int head_;
  int warp_first_;
};

// Calls `body` with a value of the C++ type for bf16 or f16.
template <class Body>
void with_half_type(DType dtype, const Body& body) {
  dtype == DType::bf16 ? body(Bf16()) : body(Half());
}

// Starts a block for each slot of the table and each head. GPUs start blocks in the order of their index, so within a
// section of the heads the longest tiles come first, and the short ones fill the gaps at the end. A section has as few
// heads as give several waves of blocks, because blocks that run together then find their partners in the L2 cache.
template <class C, class... Parameters, class... Arguments>
void launch_walk(cudaStream_t stream, void (*kernel)(Walk, Parameters...), Owner owner, const AttentionShape& shape,
                 TileTable table, Arguments... arguments) {
  constexpr int64_t section_blocks = 2048;
  constexpr int64_t any_distance = 1 << 30;
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t per_key_head = owner == Owner::queries ? group : 1;
  int64_t key_heads = std::min(divide_up(section_blocks, std::max(table.slots, 1) * per_key_head), shape.kv_heads);
  while (shape.kv_heads % key_heads != 0) ++key_heads;

  const bool has_window = shape.window > 0 && !shape.bidirectional;
  const auto back = static_cast<int>(has_window ? std::min(shape.window - 1, any_distance) : any_distance);
  const auto forth = static_cast<int>(shape.bidirectional ? any_distance : 0);
  const Walk walk{.shape = shape,
                  .tiles = table.tiles,
                  .section_heads = static_cast<int>(key_heads * per_key_head),
                  .group = static_cast<int>(group),
                  .low = owner == Owner::queries ? -back : -forth,
                  .high = owner == Owner::queries ? forth : back,
                  .log2_scale = shape.scale * log2_e};
  launch_with(C::shared_bytes, stream, kernel,
              grid_of(int64_t{table.slots} * walk.section_heads, shape.kv_heads / key_heads), C::threads, walk,
              arguments...);
}

}  // namespace hone::trainer::gpu::flash
