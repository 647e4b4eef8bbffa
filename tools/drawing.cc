#include "plait/core/error.h"
#include "tools/commands.h"

namespace plait::tool {

Exit draw(const Options& /*options*/) { fail(ErrorKind::kUnsupported, "nothing can be drawn yet"); }

}  // namespace plait::tool
