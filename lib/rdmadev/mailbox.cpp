#include "rdmadev/mailbox.h"

#include "rdmadev/driver.h"

namespace rdmapmd {

void Mailbox::post(Job job) {
  const std::scoped_lock lock(mutex_);
  if (owner_ == nullptr) return;
  jobs_.push_back(std::move(job));
  if (waiting_++ == 0) owner_->wake();
}

void Mailbox::run_waiting() {
  std::unique_lock lock(mutex_);
  const std::vector<Job> jobs = std::exchange(jobs_, {});
  waiting_ = 0;
  lock.unlock();
  for (const Job& job : jobs) try_quietly([&] { job(*owner_); });
}

void Mailbox::close() {
  const std::scoped_lock lock(mutex_);
  owner_ = nullptr;
  jobs_.clear();
  waiting_ = 0;
}

}  // namespace rdmapmd
