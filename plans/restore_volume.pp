# @summary Stops the workloads that use a claim, rolls its RBD image back to a snapshot, and starts them again.
#
# It first takes a snapshot of what it overwrites, and says how to return to that. If it fails or is killed,
# run it again: it goes on from where it was, and never rolls back a second time.
#
# @example
#   bolt plan run tautline::restore_volume --targets localhost claim=shop/db snapshot=before-upgrade
#
# @param targets The one host or remote target that reaches both Kubernetes and Ceph.
# @param claim The claim, as `namespace/name`.
# @param snapshot The name of a snapshot of the claim's image. Only `abort` does without.
# @param preview Whether to only show what would be done.
# @param again Whether to roll back although the claim's last restore was from this snapshot, and has finished or was overtaken.
# @param abort Whether to only start the workloads that an unfinished restore has stopped.
# @param force Whether to go on although another owner holds the image, a pod has another volume of it or a cluster can't be asked.
# @param timeout Seconds to wait for the pods to end, and again for the image to be let go. The default is 600.
# @param owner The owner to act as, in place of that host's.
# @param tautline_target The claim's target from `tautline.yaml` on that host.
# @return [Hash] `changed`, the `image`, the `undo` snapshot, the `steps` and any `warnings`.
plan tautline::restore_volume (
  TargetSpec           $targets,
  String[1]            $claim,
  Optional[String[1]]  $snapshot        = undef,
  Boolean              $preview         = false,
  Boolean              $again           = false,
  Boolean              $abort           = false,
  Boolean              $force           = false,
  Optional[Integer[0]] $timeout         = undef,
  Optional[String[1]]  $owner           = undef,
  Optional[String[1]]  $tautline_target = undef,
) {
  $host = get_targets($targets)
  unless $host.length == 1 {
    fail_plan("Give one target, not ${host.length}", 'tautline/invalid')
  }
  tautline::probe($host)

  $result = run_task('tautline::rbd_restore', $host, $claim,
    'claim' => $claim, 'snapshot' => $snapshot, 'again' => $again, 'abort' => $abort, 'force' => $force,
    'timeout' => $timeout, 'owner' => $owner, 'target' => $tautline_target, '_noop' => $preview, '_catch_errors' => true,
  ).first
  unless $result.ok {
    fail_plan($result.error.message, $result.error.kind)
  }
  $result['warnings'].each |String $warning| { out::message("Warning: ${warning}") }
  if $result['undo'] and !$preview {
    out::message("To undo it, run this plan with snapshot=${result['undo']}")
  }
  return $result.value
}
