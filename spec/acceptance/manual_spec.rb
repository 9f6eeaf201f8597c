# frozen_string_literal: true

RSpec.describe 'the manual' do
  pages = Dir['{*.md,docs/*.md,examples/**/README.md}', base: Lab::ROOT].grep_v('REFERENCE.md').to_h do |page|
    [page, File.read(File.join(Lab::ROOT, page), encoding: 'UTF-8')]
  end

  def anchors(path)
    prose = File.read(path, encoding: 'UTF-8').gsub(/^```.*?^```/m, '')
    prose.scan(/^#+ (.*)/).flatten.map { |heading| heading.downcase.gsub(/[^\w -]/, '').tr(' ', '-') } +
      prose.scan(/<a name="(.*?)"/).flatten
  end

  it 'has no broken link' do
    links = pages.flat_map { |page, text| [page].product(text.scan(/\]\((?!https?:)([^)]+)\)/).flatten) }
    broken = links.reject do |page, link|
      file, anchor = link.split('#')
      path = File.expand_path(file.empty? ? File.basename(page) : file, File.join(Lab::ROOT, File.dirname(page)))
      File.exist?(path) && (anchor.nil? || anchors(path).include?(anchor))
    end
    expect(links).not_to be_empty
    expect(broken).to be_empty
  end

  it "has in its reference each attribute's description as the executable gives it" do
    reference = File.read(File.join(Lab::ROOT, 'REFERENCE.md'), encoding: 'UTF-8').split.join(' ')
    described = tautline('types').json.flat_map { |type| tautline('describe', type['name']).json['attributes'] }
    descriptions = described.map { |attribute| attribute['description'].split.join(' ') }.uniq
    expect(descriptions).to include(/'/)
    expect(descriptions.reject { |text| reference.include?(text) }).to be_empty
  end

  # Other specs apply the manifests of these pages, and those within a guide's steps.
  pages.except('README.md', 'docs/tutorial.md', 'docs/cloning.md').each do |page, text|
    text.scan(/^```puppet\n(.*?)^```/m).flatten.grep(/^\S+ \{ /).each.with_index(1) do |example, number|
      it "has a valid manifest in example #{number} of #{page}" do
        write_file('code/modules/shop/files/budget.yaml', '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}')
        write_file('code/modules/profile/files/rook.yaml', '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}')
        write_file('code/environments/production/hiera.yaml', 'version: 5')
        write_file('code/environments/production/data/common.yaml',
                   "ceph_key: #{[[1, 0, 16].pack('vQv') + ('k' * 16)].pack('m0')}")
        site = write_file('code/environments/production/manifests/site.pp', example)

        compiled = puppet('catalog', 'compile', 'lab', '--render-as', 'json', '--manifest', site, '--strict=warning')
        expect(compiled).to exit_with(0)
        expect(tautline('validate', '-', stdin: compiled.stdout).json)
          .to include('valid' => true, 'resources' => be_positive)
      end
    end
  end
end
