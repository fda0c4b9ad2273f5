// XRC domains.
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attr) {
  return create<Xrcd>(context, [=](Xrcd*& created) {
    if (attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED) return EOPNOTSUPP;
    if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) return EINVAL;
    auto xrcd = std::make_unique<Xrcd>(Xrcd{{context}});
    xrcd->native = api.open_xrcd(adapter_of(context).device, attr->fd, attr->oflags);
    if (xrcd->native == nullptr) return api.error_code();
    created = xrcd.release();
    register_object(created, {.context = context,
                              .destroy_native = [created] { return -api.close_xrcd(created->native); },
                              .free = [created](bool) { delete created; }});
    return 0;
  });
}

}  // namespace

void rdmapmd::verbs::install_xrcd_ops(verbs_context& context) {
  context.open_xrcd = open_xrcd;
  context.close_xrcd = [](ibv_xrcd* xrcd) { return destroy(xrcd); };
}
