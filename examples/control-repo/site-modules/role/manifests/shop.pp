# @summary The node that deploys the shop.
class role::shop {
  include profile::shop
}
