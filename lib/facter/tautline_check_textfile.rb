# frozen_string_literal: true

# The file that the installed timer writes, so that the class can remove both once its parameter is gone.
Facter.add(:tautline_check_textfile) do
  setcode do
    unit = '/etc/systemd/system/tautline-check.service'
    File.read(unit, encoding: 'UTF-8')[/^X-Textfile=(.+\.prom)$/, 1] if File.readable?(unit)
  end
end
