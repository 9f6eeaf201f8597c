node 'storage.example.com' {
  include role::storage
}

node 'shop.example.com' {
  include role::shop
}
