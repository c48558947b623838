#ifndef GPUKEEPER_COMMON_PROGRAM_EDITED_TEXT_H_
#define GPUKEEPER_COMMON_PROGRAM_EDITED_TEXT_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace gpukeeper {

// The lines of a file that people edit, whatever its line ends, and without a byte order mark.
// Fails for text with a NUL, as in UTF-16.
Result<std::vector<std::string>> SplitEditedText(std::string_view text);

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_PROGRAM_EDITED_TEXT_H_
