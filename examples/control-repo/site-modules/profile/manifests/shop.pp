# @summary Deploys the shop into the namespace that the storage team provides.
class profile::shop {
  include tautline

  # The storage team has a label here too. Each owner keeps its own.
  kubernetes_namespace { 'shop':
    metadata => { 'labels' => { 'example.com/on-call' => 'shop' } },
  }

  tautline_bundle { 'shop':
    namespace => 'shop',
    content   => file('profile/shop.yaml'),
    prune     => true,
  }
}
