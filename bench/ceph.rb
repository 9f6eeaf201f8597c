# frozen_string_literal: true

require_relative 'lab'

# Images in a Ceph with one OSD. What counts as a request here is a call of `rbd`, `rados` or `ceph`.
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

  comparison 'ceph policies' do
    titles = names(200, 'rbd/image')
    policies = { ceph_rbd_snapshot_policy: titles.to_h { |title| [title, { every: '1d', keep: 7 }] } }
    apply({ ceph_rbd_image: titles.to_h { |title| [title, { size: '1Gi' }] } }.merge(policies))
    list = file('titles', titles.join("\n"))
    compare('Quiet run, 200 snapshot policies',
            { 'tautline' => -> { apply(policies, status: 0) },
              'a loop of rbd snap ls' => -> { run('xargs', '-n', '1', 'rbd', 'snap', 'ls', input: list) } }, rounds: 3)
  end

  comparison 'ceph growth' do
    file('puppet/tautline.yaml', "owner: bench\n")
    grow(200) do |count, round|
      once(count) { fill(count) }
      one = ->(**attributes) { apply({ ceph_rbd_image: { "rbd/one-#{count}-#{round}" => attributes } }) }
      { 'Creating an image, beside that many' => one.call(size: '1Gi'), 'Removing it' => one.call(ensure: 'absent'),
        'Purging 5 images' => purge, 'Listing them all' => tautline('get', 'ceph_rbd_image') }
    end
    compare('Listing 2,000 Ceph images', { 'tautline' => -> { tautline('get', 'ceph_rbd_image') },
                                           'rbd ls -l' => -> { run('rbd', 'ls', '-l', 'rbd') } }, rounds: 3)
  end

  private

  # Adds someone else's images, until there are that many.
  def fill(count)
    missing = names(count, 'other') - run('rbd', 'ls').output.split
    run('xargs', '-P', '4', '-n', '1', 'rbd', 'create', '--size=1M', input: file('others', missing.join("\n")))
    once(:index) { compare("The pool's first purge, beside #{count}", { 'puppet' => -> { purge } }, rounds: 1) }
  end

  def purge
    apply({ ceph_rbd_image: names(5, 'rbd/image').to_h { |title| [title, { size: '1Gi', restore: false }] } })
    puppet("resources { 'ceph_rbd_image': purge => true }", status: 2)
  end

  def store
    { 'LAB_CEPH_GIB' => '32' }
  end

  def start
    system(store, 'scripts/lab/ceph-up', @server, exception: true)
    FileUtils.touch("#{@server}/calls")
    %w[rbd rados ceph].each do |program|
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
