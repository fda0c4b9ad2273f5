#pragma once

namespace testrdma {

// Prints the machine's cards and NICs, and what each needs before it can be used. It needs no EAL.
void list_devices(bool as_json);

}  // namespace testrdma
