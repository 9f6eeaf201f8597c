# Alerts on the metrics of `tautline check`. See docs/monitoring.md.
groups:
  - name: tautline
    rules:
      # Two checks in a row must agree, as one may meet a run that is halfway through a change.
      - alert: TautlineVolumeCritical
        expr: tautline_check_finding{severity="critical"} > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.code }}: {{ $labels.subject }} on target {{ $labels.target }}'
          description: Run `tautline check` on {{ $labels.instance }} for the cause and the next step.

      # Longer than Puppet's interval, as its next run mends drift and finishes what was interrupted.
      - alert: TautlineVolumeWarning
        expr: tautline_check_findings{severity="warning", code!~"unseen|ceph-unconfigured|snapshot-overdue"} > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.code }}: {{ $value }} found'
          description: Run `tautline check` on {{ $labels.instance }} for the causes and the next steps.

      # The finding has already allowed for a late run.
      - alert: TautlineSnapshotOverdue
        expr: tautline_check_finding{code="snapshot-overdue"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.subject }} on target {{ $labels.target }} lacks a recent snapshot'
          description: See why Puppet doesn't apply its ceph_rbd_snapshot_policy.

      - alert: TautlineCheckBlind
        expr: tautline_check_findings{code=~"unseen|ceph-unconfigured"} > 0
        for: 20m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.code }}: not all volumes can be checked'
          description: Run `tautline check` on {{ $labels.instance }} to learn what it can't see.

      # Keep the limit above three times tautline::check_interval.
      - alert: TautlineCheckStale
        expr: time() - tautline_check_last_run_timestamp_seconds > 1800
        labels:
          severity: critical
        annotations:
          summary: Volumes were last checked {{ $value | humanizeDuration }} ago
          description: Look at `systemctl status tautline-check` on {{ $labels.instance }}.

      - alert: TautlineCheckMissing
        expr: absent(tautline_check_last_run_timestamp_seconds)
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: No machine reports on volumes
          description: Look at the timer, and at the folder that node_exporter's textfile collector reads.
