#pragma once

#include <string>

#include "transport/failure.h"

namespace rdmapmd::roce {

// Puts a QP's failure into words: the request, a colon, and the cause.
std::string describe(const transport::QpFailure& failure);
void trace_failure(uint32_t qp, const transport::QpFailure& failure);

}  // namespace rdmapmd::roce
