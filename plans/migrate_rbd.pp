# @summary Moves in-tree RBD volumes to ceph-csi, one at a time, and stops at the first failure.
#
# It only previews until `preview=false`. A preview goes on past a failure, so that it shows them all.
# Inline volumes can't be moved, and are listed under `inline`.
#
# @example
#   bolt plan run tautline::migrate_rbd --targets localhost preview=false
#
# @param targets The one host or remote target that reaches the cluster.
# @param preview Whether to only show what would be done.
# @param names Only these volumes. Without it, every in-tree PersistentVolume.
# @param cluster_id The Ceph cluster's ID in ceph-csi, if the volumes' monitors don't tell.
# @param csi_driver The name of ceph-csi's CSIDriver, where there are several.
# @param secret_ref The Secret that ceph-csi is to use, as `namespace/name`, in place of each volume's own.
# @param force Whether to also move volumes that a pod uses, or that were provisioned dynamically.
# @param tautline_target A target from `tautline.yaml` on that host.
# @return [Hash] `preview`, a report for each of the `volumes`, and the titles of the `inline` ones.
plan tautline::migrate_rbd (
  TargetSpec                 $targets,
  Boolean                    $preview         = true,
  Optional[Array[String[1]]] $names           = undef,
  Optional[String[1]]        $cluster_id      = undef,
  Optional[String[1]]        $csi_driver      = undef,
  Optional[String[1]]        $secret_ref      = undef,
  Boolean                    $force           = false,
  Optional[String[1]]        $tautline_target = undef,
) {
  $host = get_targets($targets)
  unless $host.length == 1 {
    fail_plan("Give one target, not ${host.length}", 'tautline/invalid')
  }
  tautline::probe($host)

  $type = 'kubernetes_rbd_volume_source'
  $found = run_task('tautline::get', $host, 'type' => $type, 'names' => $names, 'target' => $tautline_target).first['resources']
  $missing = $found.filter |Hash $volume| { $volume['ensure'] == 'absent' }.map |Hash $volume| { $volume['name'] }
  unless $missing.empty {
    fail_plan("There is no volume named ${missing.join(', ')}", 'tautline/invalid')
  }
  $inline = $found.filter |Hash $volume| { !$volume['driver'] }.map |Hash $volume| { $volume['name'] }
  $due = $found.filter |Hash $volume| { $volume['driver'] == 'in-tree' or $volume['phase'] == 'Replacing' }

  $change = {
    'driver'     => 'csi',
    'replace'    => true,
    'force'      => $force,
    'cluster_id' => $cluster_id,
    'csi_driver' => $csi_driver,
    'secret_ref' => $secret_ref,
  }
  $reports = $due.reduce([]) |Array $done, Hash $volume| {
    $result = run_task('tautline::apply', $host, $volume['name'],
      'resources' => { $type => { $volume['name'] => $change } }, '_noop' => $preview, '_catch_errors' => true,
    ).first
    unless $result.ok or ($preview and $result['resources']) {
      fail_plan($result.error.message, $result.error.kind, { 'failed' => $volume['name'], 'volumes' => $done })
    }
    $done + $result['resources']
  }

  $summary = { 'preview' => $preview, 'volumes' => $reports, 'inline' => $inline }
  $refused = $reports.filter |Hash $report| { $report['error'] }
  unless $refused.empty {
    $reasons = $refused.map |Hash $report| {
      "${report['title']}: ${[$report['error']['message'], $report['error']['hint']].filter |$part| { $part }.join('. ')}"
    }
    fail_plan("${refused.length} of ${reports.length} volumes can't be moved:\n${reasons.join("\n")}", 'tautline/refused', $summary)
  }
  return $summary
}
