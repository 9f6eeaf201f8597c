tautline::owner: storage
tautline::targets:
  default:
    ceph: { conf: /etc/ceph/ceph.conf }

profile::storage::monitors: ['ceph-a:6789', 'ceph-b:6789']
profile::storage::pool: kube
profile::storage::volumes:
  shop:
    uploads: { capacity: 10Gi }
    invoices: { capacity: 1Gi }
