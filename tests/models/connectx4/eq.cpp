#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The input of CREATE_EQ, which has the EQ context at 0x10.
namespace create_eq {
constexpr Field kPageOffset = bits(0xd4, 6), kLogSize = bits(0xe3, 5), kUar = bits(0xe8, 24),
                kVector = bits(0x134, 12), kLogPageSize = bits(0x143, 5), kEvents = bits(0x2c0, 64);
}  // namespace create_eq

}  // namespace

Eq::Eq(uint32_t number, Hca& hca, const Input& in)
    : number_(number),
      entries_(1U << in[create_eq::kLogSize]),
      vector_(in[create_eq::kVector]),
      events_(in.wide(create_eq::kEvents)),
      uar_(hca.uars[in[create_eq::kUar]]),
      ring_(
          hca.memory,
          PageList::of_queue(in.at(Hca::kPageList), in[create_eq::kLogPageSize], in[create_eq::kPageOffset]),
          entries_ * kEntrySize, true) {
  require(entries_ <= 1U << kLogMaxEqSize, "the EQ has {} entries", entries_);
  require(vector_ < hca.caps.vectors, "there is no vector {}", vector_);
  require(!takes(Event::completion),
          "completion events follow the CQ's context, and have no bit in the mask");
  for (const auto& [other, eq] : hca.eqs)
    require((eq->events_ & events_) == 0, "EQ {} takes some of these events", other);
  require(ring_.all_end_with(kEntrySize, [](uint8_t last) { return last % 2 == 1; }),
          "an EQE of a new EQ does not have owner 1");
}

void Eq::push(Event type, Block entry) {
  if (since(consumed_) >= entries_) throw Violation("EQ {} overflows", number_);
  entry.set(eqe::kType, static_cast<uint8_t>(type)).set(eqe::kOwner, produced_ / entries_);
  ring_.card.dma_write_entry(ring_.address(produced_++ % entries_ * kEntrySize), entry.bytes);
  notify();
}

void Eq::update(uint32_t uar, uint32_t consumer_index, bool arms) {
  require(uar == uar_->number, "EQ {} is rung through UAR {}", number_, uar);
  require(since(consumer_index) <= since(consumed_),
          "the consumer index of EQ {} goes back, or ahead of its producer index", number_);
  consumed_ = consumer_index;
  is_armed_ |= arms;
  notify();
}

void Eq::notify() {
  if (since(consumed_) != 0 && std::exchange(is_armed_, false)) ring_.card.signal(vector_);
}

}  // namespace rdmapmd::model::connectx4
