#pragma once

#include <pthread.h>

#include "support/non_movable.h"

namespace rdmapmd {

// Disables thread cancellation for a scope. Cancellation in a destructor would abort the process, and
// elsewhere it would leave work half done.
class NoCancellation : NonMovable {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace rdmapmd
