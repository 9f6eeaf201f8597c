apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock

# Nothing connects to the kubelet.
enableServer: false
healthzPort: 0
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }

# The lab has no controller that attaches volumes, no iptables and no disk.
enableControllerAttachDetach: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: { memory.available: 1Mi }
imageGCHighThresholdPercent: 100

# The processor is emulated, so wait long and do little.
runtimeRequestTimeout: 10m
nodeStatusUpdateFrequency: 60s
nodeLeaseDurationSeconds: 400
volumeStatsAggPeriod: 1h
cgroupsPerQOS: false
enforceNodeAllocatable: []
