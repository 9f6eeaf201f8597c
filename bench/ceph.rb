# frozen_string_literal: true

require_relative 'lab'

# Images in a Ceph with one OSD. What counts as a request here is a call of `rbd` or `ceph`.
class Ceph < Lab
  comparison 'ceph quiet' do
    titles = names(200, 'rbd/image')
    images = { ceph_rbd_image: titles.to_h { |title| [title, { size: '1Gi' }] } }
    apply(images)
    list = file('titles', titles.join("\n"))
    compare('Quiet run, 200 Ceph images',
            { 'tautline' => -> { apply(images, status: 0) },
              'a loop of rbd info' => -> { run('xargs', '-n', '1', 'rbd', 'info', input: list) } }, rounds: 3)
  end

  private

  def start
    system('scripts/lab/ceph-up', @server, exception: true)
    FileUtils.touch("#{@server}/calls")
    %w[rbd ceph].each do |program|
      counter = "#!/bin/sh\necho #{program} >>'#{@server}/calls'\nPATH=${PATH#*:} exec #{program} \"$@\"\n"
      File.chmod(0o755, file("counted/#{program}", counter))
    end
  end

  def environment
    { 'CEPH_CONF' => "#{@server}/ceph.conf", 'PATH' => "#{@folder}/counted:#{ENV.fetch('PATH')}" }
  end

  def requests
    count_lines('calls', "\n")
  end
end
