// Prints a run's results as text.
#pragma once

#include "end.h"

namespace testrdma {

// The live table: a row for the time between one summary and the next.
class RateTable {
 public:
  void print_row(const Json& summary);

 private:
  Json previous_;
};

void print_summary(const Json& summary);

}  // namespace testrdma
