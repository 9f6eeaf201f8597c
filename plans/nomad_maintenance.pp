# @summary Takes Nomad nodes through drain, a task and undrain, one at a time, and stops at the first failure.
#
# The node that failed stays drained, so that it gets no work before someone has looked at it. A later run that
# succeeds on it returns it to service. A node that was ineligible for any other reason stays so.
#
# @example
#   bolt plan run tautline::nomad_maintenance --targets workers task=reboot reboots=true
#
# @param targets The hosts, each of which runs a Nomad client.
# @param task The task to run on each host once it is empty. It must return only when its work is done, unless it reboots.
# @param task_parameters The parameters of that task.
# @param reboots Whether the task reboots the host, so that the plan waits until it has.
# @param via
#   The one host or remote target through which to reach Nomad. Without it, each host asks its own agent.
#   With it, a host's node is the one that the inventory plugin found, or else the one with the host's name.
# @param drain_deadline When a drain stops the allocations that are left, as for `nomad_node_state`.
# @param ignore_system_jobs Whether a drain leaves system jobs running. By default it does on a node with a CSI plugin.
# @param timeout Seconds to wait for each drain.
# @param ready_timeout Seconds to wait after the task for the reboot, and again for its node to be ready.
# @param force Whether to also drain the last eligible node of a pool.
# @param preview Whether to only show what each drain would move.
# @param tautline_target A target from `tautline.yaml` on the host that reaches Nomad.
# @return [Hash] `preview`, and under `nodes` each host's name, its `drain` report and its task's `result`.
plan tautline::nomad_maintenance (
  TargetSpec                               $targets,
  String[1]                                $task,
  Hash[String, Any]                        $task_parameters    = {},
  Boolean                                  $reboots            = false,
  Optional[TargetSpec]                     $via                = undef,
  Optional[Variant[String[1], Integer[0]]] $drain_deadline     = undef,
  Optional[Boolean]                        $ignore_system_jobs = undef,
  Optional[Integer[0]]                     $timeout            = undef,
  Integer[1]                               $ready_timeout      = 600,
  Boolean                                  $force              = false,
  Boolean                                  $preview            = false,
  Optional[String[1]]                      $tautline_target    = undef,
) {
  if $via and get_targets($via).length != 1 {
    fail_plan("Give one target as via, not ${get_targets($via).length}", 'tautline/invalid')
  }
  $type = 'nomad_node_state'
  # By this the plan knows a node that only it holds out of service. The executable lets it replace no other reason.
  $reason = 'tautline::nomad_maintenance'
  $boot_id = 'cat /proc/sys/kernel/random/boot_id'
  $patience = { 'limit' => $ready_timeout / 2 + 1, 'interval' => 2 }
  tautline::probe($via.lest || { $targets })

  # Every node is found before the first is drained.
  $stops = get_targets($targets).map |Target $host| {
    $door = $via.lest || { $host }
    $name = $via ? {
      undef   => 'local',
      default => $host.vars.dig('tautline', 'id').lest || { $host.name },
    }
    $node = run_task('tautline::get', $door, 'type' => $type, 'names' => [$name], 'target' => $tautline_target).first['resources'][0]
    if $node['ensure'] == 'absent' {
      fail_plan("Nomad has no node for ${host.name}", 'tautline/invalid')
    }
    ({ 'host' => $host, 'door' => $door, 'id' => $node['id'] })
  }
  $ids = $stops.map |Hash $stop| { $stop['id'] }
  if $ids.unique != $ids {
    fail_plan('Several hosts lead to one node. Each must talk to its own agent, or else give via', 'tautline/invalid')
  }

  $nodes = $stops.reduce([]) |Array $done, Hash $stop| {
    [$host, $door, $id] = [$stop['host'], $stop['door'], $stop['id']]
    $drain = {
      'drain'              => true,
      'drain_deadline'     => $drain_deadline,
      'ignore_system_jobs' => $ignore_system_jobs,
      'timeout'            => $timeout,
      'force'              => $force,
      'reason'             => $reason,
    }
    $outcome = catch_errors() || {
      $report = run_task('tautline::apply', $door, "drain ${host.name}",
        'resources' => { $type => { $id => $drain } }, 'target' => $tautline_target, '_noop' => $preview,
      ).first['resources'][0]
      $report['warnings'].lest || { [] }.each |String $warning| { log::warn($warning) }
      $result = unless $preview {
        $old_boot = if $reboots { run_command($boot_id, $host).first['stdout'] }
        $value = run_task($task, $host, $task_parameters).first.value
        $is_back = !$reboots or ctrl::do_until($patience) || {
          $boot = run_command($boot_id, $host, '_catch_errors' => true).first
          $boot.ok and $boot['stdout'] != $old_boot
        }
        unless $is_back {
          fail_plan("it hasn't rebooted after ${ready_timeout} s", 'tautline/timeout')
        }
        # One task waits for the node. It runs again only if it fails early, as on a host that is still starting.
        $deadline = Timestamp() + $ready_timeout
        $wait = ctrl::do_until('interval' => 2) || {
          # The maintenance may have installed or removed the executable.
          tautline::probe($door)
          $attempt = run_task('tautline::nomad_ready', $door,
            'node' => $id, 'timeout' => max(0, Integer($deadline - Timestamp()) + 1), 'target' => $tautline_target, '_catch_errors' => true,
          ).first
          if $attempt.ok or Timestamp() >= $deadline { $attempt }
        }
        unless $wait.ok {
          fail_plan("its node isn't ready: ${wait.error.message}", 'tautline/timeout')
        }
        $now = run_task('tautline::get', $door, 'type' => $type, 'names' => [$id], 'target' => $tautline_target).first['resources'][0]
        if $now['reason'] == $reason {
          run_task('tautline::apply', $door, "undrain ${host.name}",
            'resources' => { $type => { $id => { 'drain' => false, 'eligible' => true } } }, 'target' => $tautline_target,
          )
        } elsif !$now['eligible'] {
          log::warn("${host.name} stays out of service: ${now['reason'].lest || { 'it was withdrawn outside this plan' }}")
        }
        $value
      }
      ({ 'name' => $host.name, 'drain' => $report, 'result' => $result })
    }
    if $outcome =~ Error {
      $cause = $outcome.details['result_set'].then |ResultSet $results| { $results.first.error }.lest || { $outcome }
      fail_plan("Stopped at ${host.name}: ${cause.msg}", $cause.kind, { 'failed' => $host.name, 'nodes' => $done })
    }
    $done + [$outcome]
  }
  return({ 'preview' => $preview, 'nodes' => $nodes })
}
