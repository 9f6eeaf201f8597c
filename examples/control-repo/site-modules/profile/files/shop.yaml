apiVersion: apps/v1
kind: Deployment
metadata: { name: web }
spec:
  # Only one node at a time can mount the claim.
  strategy: { type: Recreate }
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web } }
    spec:
      containers:
        - name: web
          image: nginx:1.27
          volumeMounts: [{ name: uploads, mountPath: /usr/share/nginx/html }]
      volumes:
        - { name: uploads, persistentVolumeClaim: { claimName: uploads } }
---
apiVersion: v1
kind: Service
metadata: { name: web }
spec:
  selector: { app: web }
  ports: [{ port: 80 }]
