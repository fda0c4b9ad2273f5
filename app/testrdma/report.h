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

// Prints the summary of one size in a sweep, and before the first the heading.
void print_sweep_row(const Json& summary, bool is_first);
void print_summary(const Json& summary);
// Prints one line. Bytes of the user's text that are not UTF-8 are replaced.
void print_json(const Json& value);

}  // namespace testrdma
