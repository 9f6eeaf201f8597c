# @summary The node that provides the cluster's volumes.
class role::storage {
  include profile::storage
}
