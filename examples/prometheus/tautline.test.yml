# promtool test rules tautline.test.yml
rule_files: [tautline.rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy site, and findings that are only for information, raise nothing
    interval: 1m
    input_series:
      - { series: 'tautline_check_last_run_timestamp_seconds{instance="a"}', values: 0+60x120 }
      - { series: 'tautline_check_findings{instance="a", code="unseen", severity="warning"}', values: 0x120 }
      - { series: 'tautline_check_findings{instance="a", code="drift", severity="warning"}', values: 0x120 }
      - { series: 'tautline_check_findings{instance="a", code="orphan-image", severity="info"}', values: 1x120 }
      - { series: 'tautline_check_finding{instance="a", code="orphan-image", severity="info"}', values: 1x120 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 2h, exp_samples: [] }

  - name: a critical finding pages once it has lasted, and resolves when it goes
    interval: 1m
    input_series:
      - series: 'tautline_check_finding{instance="a", code="image-missing", severity="critical", target="prod", subject="volume db"}'
        values: 1x20 stale
    alert_rule_test:
      - { alertname: TautlineVolumeCritical, eval_time: 6m, exp_alerts: [] }
      - alertname: TautlineVolumeCritical
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, code: image-missing, severity: critical, target: prod, subject: volume db }
            exp_annotations:
              summary: 'image-missing: volume db on target prod'
              description: Run `tautline check` on a for the cause and the next step.
      - { alertname: TautlineVolumeCritical, eval_time: 22m, exp_alerts: [] }

  - name: a warning outlasts a run of Puppet, and a blind spot pages
    interval: 1m
    input_series:
      - { series: 'tautline_check_findings{instance="a", code="drift", severity="warning"}', values: 2x70 0x10 }
      - { series: 'tautline_check_findings{instance="a", code="unseen", severity="warning"}', values: 1x70 0x10 }
    alert_rule_test:
      - { alertname: TautlineVolumeWarning, eval_time: 40m, exp_alerts: [] }
      - alertname: TautlineVolumeWarning
        eval_time: 61m
        exp_alerts:
          - exp_labels: { instance: a, code: drift, severity: warning }
            exp_annotations:
              summary: 'drift: 2 found'
              description: Run `tautline check` on a for the causes and the next steps.
      - alertname: TautlineCheckBlind
        eval_time: 21m
        exp_alerts:
          - exp_labels: { instance: a, code: unseen, severity: critical }
            exp_annotations:
              summary: 'unseen: not all volumes can be checked'
              description: Run `tautline check` on a to learn what it can't see.
      - { alertname: TautlineVolumeWarning, eval_time: 72m, exp_alerts: [] }
      - { alertname: TautlineCheckBlind, eval_time: 72m, exp_alerts: [] }

  - name: an overdue snapshot warns once, by its image
    interval: 1m
    input_series:
      - { series: 'tautline_check_findings{instance="a", code="snapshot-overdue", severity="warning"}', values: 1x70 }
      - series: 'tautline_check_finding{instance="a", code="snapshot-overdue", severity="warning", target="prod", subject="image kube/db"}'
        values: 1x70
    alert_rule_test:
      - { alertname: TautlineVolumeWarning, eval_time: 65m, exp_alerts: [] }
      - alertname: TautlineSnapshotOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, code: snapshot-overdue, severity: warning, target: prod, subject: image kube/db }
            exp_annotations:
              summary: image kube/db on target prod lacks a recent snapshot
              description: See why Puppet doesn't apply its ceph_rbd_snapshot_policy.

  - name: a file that is no longer replaced pages, and so does one that is gone
    interval: 1m
    input_series:
      - { series: 'tautline_check_last_run_timestamp_seconds{instance="a"}', values: 0x40 stale }
    alert_rule_test:
      - { alertname: TautlineCheckStale, eval_time: 29m, exp_alerts: [] }
      - alertname: TautlineCheckStale
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: Volumes were last checked 35m 0s ago
              description: Look at `systemctl status tautline-check` on a.
      - { alertname: TautlineCheckMissing, eval_time: 60m, exp_alerts: [] }
      - alertname: TautlineCheckMissing
        eval_time: 72m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No machine reports on volumes
              description: Look at the timer, and at the folder that node_exporter's textfile collector reads.
