#ifndef GPUKEEPER_COMMON_FORMAT_H_
#define GPUKEEPER_COMMON_FORMAT_H_

#include <format>

// std::format otherwise compiles the formatters of all built-in types into every unit, which takes
// GCC 2 s each time. format.cc has the one copy.
extern template class std::__format::_Formatting_scanner<std::__format::_Sink_iter<char>, char>;

#endif  // GPUKEEPER_COMMON_FORMAT_H_
