# For the demo: a claim, and the objects by which Tautline recognises ceph-csi.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: db }
spec:
  volumeName: db
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 1Gi } }
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: { name: rbd.csi.ceph.com }
spec: {}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: ceph-csi-config }
data:
  config.json: '[{"clusterID": "demo", "monitors": ["ceph-a:6789", "ceph-b:6789"]}]'
---
apiVersion: v1
kind: Secret
metadata: { name: ceph }
stringData: { userID: admin, userKey: AQAAAAAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAA== }
