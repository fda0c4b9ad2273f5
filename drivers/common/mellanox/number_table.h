#pragma once

#include <vector>

namespace rdmapmd::mellanox {

// Finds the QP or the XRC SRQ that a CQE names. It is a hash table on the number's low bits, whose chains run
// through the objects. T has `next_in_table`, and gives its number as table_key(). An HCA seldom gives two
// objects the same low bits.
template <class T>
class NumberTable {
 public:
  // `buckets` is a power of two.
  explicit NumberTable(size_t buckets) : buckets_(buckets) {}

  void insert(T& object) { object.next_in_table = std::exchange(bucket_of(object), &object); }
  void erase(T& object) {
    T** link = &bucket_of(object);
    while (*link != &object) link = &(*link)->next_in_table;
    *link = object.next_in_table;
  }

  // Returns a function from a number to its object, or to null. The function copies the table's address and
  // mask, so that they stay in registers while work completions are stored.
  [[nodiscard]] auto finder() const {
    return [buckets = buckets_.data(), mask = buckets_.size() - 1](uint32_t number) {
      T* object = buckets[number & mask];
      while (object != nullptr && object->table_key() != number) [[unlikely]]
        object = object->next_in_table;
      return object;
    };
  }

 private:
  T*& bucket_of(const T& object) { return buckets_[object.table_key() & (buckets_.size() - 1)]; }

  std::vector<T*> buckets_;
};

}  // namespace rdmapmd::mellanox
