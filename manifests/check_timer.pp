# @summary Runs `tautline check` on a systemd timer, or removes that timer and its file.
#
# @api private
#
# @param textfile The file of metrics. Without it, the timer is removed.
# @param interval Seconds from the end of one check to the next.
# @param files What to report the drift from.
# @param executable The words that start the executable.
class tautline::check_timer (
  Optional[String[1]] $textfile,
  Integer             $interval,
  Array[String[1]]    $files,
  Array[String[1], 1] $executable,
) {
  $service = '/etc/systemd/system/tautline-check.service'
  $timer = '/etc/systemd/system/tautline-check.timer'
  $former_textfile = [$facts['tautline_check_textfile']] - [undef, $textfile]

  exec { 'tautline: systemctl daemon-reload':
    command     => 'systemctl daemon-reload',
    path        => ['/usr/bin', '/bin'],
    refreshonly => true,
    subscribe   => File[$service, $timer],
  }

  # The service's unit goes or changes only after this, as it is the only record of the former file.
  unless $former_textfile.empty {
    exec { 'tautline: stop the check':
      command => 'systemctl stop tautline-check.timer tautline-check.service',
      path    => ['/usr/bin', '/bin'],
      onlyif  => 'systemctl cat tautline-check.timer',
    }
    -> file { $former_textfile:
      ensure => absent,
      before => File[$service, $timer],
    }
  }

  if $textfile {
    $confdir = $facts.get('tautline_confdir', $settings::confdir)
    $arguments = ['check', '--output=table', "--confdir=${confdir}", "--textfile=${textfile}"] + $files
    # systemd expands % everywhere, and $ in arguments.
    $words = ($executable + $arguments.regsubst('[$]', '$$', 'G')).regsubst('[\\\\"]', '\\\\\\0', 'G').regsubst('%', '%%', 'G')

    file { $service:
      ensure  => file,
      mode    => '0644',
      content => @("UNIT"),
        # Managed by Puppet's class tautline.
        [Unit]
        Description=Check RBD volumes with Tautline
        Wants=network-online.target
        After=network-online.target
        X-Textfile=${textfile}

        [Service]
        Type=oneshot
        # With this, the check has root's HOME, and finds the settings that Puppet does.
        User=root
        ExecStart="${words.join('" "')}"
        # These are verdicts, which the file holds.
        SuccessExitStatus=1 2 3
        TimeoutStartSec=20min
        | UNIT
    }

    file { $timer:
      ensure  => file,
      mode    => '0644',
      content => @("UNIT"),
        # Managed by Puppet's class tautline.
        [Unit]
        Description=Check RBD volumes with Tautline regularly

        [Timer]
        OnActiveSec=10
        OnUnitInactiveSec=${interval}
        AccuracySec=10

        [Install]
        WantedBy=timers.target
        | UNIT
    }

    service { 'tautline-check.timer':
      ensure    => running,
      enable    => true,
      provider  => systemd,
      subscribe => Exec['tautline: systemctl daemon-reload'],
    }
  } else {
    file { ['/etc/systemd/system/timers.target.wants/tautline-check.timer', $timer]:
      ensure => absent,
      before => File[$service],
    }

    file { $service:
      ensure => absent,
    }
  }
}
