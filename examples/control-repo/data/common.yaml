lookup_options:
  profile::storage::key: { convert_to: Sensitive }

tautline::targets:
  default:
    kubernetes: { kubeconfig: /etc/tautline/kubeconfig }
