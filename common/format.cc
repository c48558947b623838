#include "common/format.h"

template class std::__format::_Formatting_scanner<std::__format::_Sink_iter<char>, char>;
