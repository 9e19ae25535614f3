#pragma once

#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "worker/trainer/text/jinja/template.hpp"
#include "worker/trainer/text/jinja/value.hpp"

namespace hone::jinja {

// The unused end of a buffer. A value that ends where it begins can grow into it without changing any other value.
struct Spare {
  char* begin;
  char* end;
};

// The memory and the budget of one rendering. Nothing is freed before the end, and then all of it at once.
class Heap {
 public:
  // Counts one level of recursion while it lives. Expressions, statements and walks over values share the bound.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      heap.spend(1);
      if (heap.depth_ == depth_max) fail("macros, expressions or values nest more than {} deep", depth_max);
      ++heap.depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    static constexpr int depth_max = 1000;
    Heap& heap_;
  };

  explicit Heap(const Limits& limits) : limits_(limits), steps_left_(limits.steps), bytes_left_(limits.memory_bytes) {}

  void spend(size_t steps) {
    if (steps > steps_left_) fail("rendering takes more than {} steps", limits_.steps);
    steps_left_ -= steps;
  }
  // For bytes that are compared or searched in bulk.
  void spend_scanning(size_t bytes) { spend(1 + (bytes / 16)); }

  void* allocate(size_t bytes);

  template <class T>
  T* create(const T& initial) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (allocate(sizeof(T))) T(initial);
  }

  // Makes room for `count` more bytes, items or entries, so that adding them copies nothing.
  void reserve(Value& value, size_t count);

  // These make the handle longer and leave its other copies as they were. Repeated, they take linear time in all,
  // also when a template gathers a whole conversation with `ns.text = ns.text + turn`.
  void append(Value& text, std::string_view more) { extend(text, more.data(), more.size()); }
  void append(Value& array, std::span<const Value> more) { extend(array, more.data(), more.size()); }
  void push(Value& array, const Value& item) { extend(array, &item, 1); }
  void push(Value& dict, const Entry& entry) { extend(dict, &entry, 1); }
  void append_repeated(Value& text, std::string_view piece, int64_t times);

  Value copy_text(std::string_view text);
  Value pair(const Value& first, const Value& second);
  Value generator(const Value& items) { return make_value(Kind::generator, create(Generator{items})); }

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };

  void extend(Value& value, const void* more, size_t count);
  char* new_block(size_t bytes);
  [[noreturn]] void fail_memory() const;

  Limits limits_;
  size_t steps_left_;
  size_t bytes_left_;
  int depth_ = 0;
  Spare free_{};
  std::vector<std::unique_ptr<void, Free>> blocks_;
};

}  // namespace hone::jinja
