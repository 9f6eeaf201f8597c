# @summary In a plan, makes each later task of this module upload one executable, or none where it is installed.
#
# It asks each host once, and sets the features `tautline` and `tautline-ARCHITECTURE` on it. A host that
# doesn't answer keeps the features that it has.
#
# @example In a plan of your own
#   tautline::probe($targets)
#   run_task('tautline::check', $targets)
#
# @param targets Hosts, or remote targets.
# @return [Undef]
function tautline::probe(Boltlib::TargetSpec $targets) >> Undef {
  # For a remote target, Bolt goes by the features of the host that runs its tasks.
  $hosts = get_targets($targets).map |Target $target| {
    $target.transport ? {
      'remote' => get_targets($target.transport_config['run-on'].lest || { 'localhost' })[0],
      default  => $target,
    }
  }
  $answers = without_default_logging() || { run_task('tautline::probe', $hosts.unique, '_catch_errors' => true) }
  $answers.ok_set.each |Result $answer| {
    set_feature($answer.target, 'tautline', $answer['installed'] == true)
    set_feature($answer.target, "tautline-${answer['platform']}")
  }
  undef
}
