/* The C interface of mvd, and all that libmvd exports. C++ programs include <mvd/mvd.hpp>.
 *
 * - A call that can fail returns a status. On failure it leaves its handle output alone, and
 *   mvd_last_error() names the cause. The library never prints and never ends the process.
 * - Threads may share any handle, except that closing one must not race with its use. Sessions,
 *   tables and views keep working in a forked child; groups and requests stay with the parent.
 * - Handles may be closed in any order, and closing NULL does nothing.
 * - A struct that begins with `size` may grow. Set `size` to its sizeof and zero what you do not
 *   use: zero always means the default.
 */
#ifndef MVD_MVD_H_
#define MVD_MVD_H_

#include <mvd/c/checkpoint.h>
#include <mvd/c/features.h>
#include <mvd/c/functions.h>
#include <mvd/c/group.h>
#include <mvd/c/publish.h>
#include <mvd/c/search.h>
#include <mvd/c/session.h>
#include <mvd/c/sparse.h>
#include <mvd/c/table.h>

#endif /* MVD_MVD_H_ */
