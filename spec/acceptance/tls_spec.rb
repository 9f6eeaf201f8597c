# frozen_string_literal: true

# Each row gives the server's certificate. The client trusts its root, unless the row also gives what to trust.
RSpec.describe "a server's chain, beside real kubectl" do
  include_context 'with kubeconfigs'

  past = { valid: [-120, -60] }
  for_clients = { with: { extendedKeyUsage: 'clientAuth' } }
  for_anything = { with: { extendedKeyUsage: 'anyExtendedKeyUsage' } }
  cannot_sign = { with: { keyUsage: 'critical,digitalSignature' } }
  unknown = { with: { '1.2.3.4' => 'critical,DER:05:00' } }
  policy = 'DER:30:07:30:05:06:03:2A:03:04' # 1.2.3.4
  policies = { with: { certificatePolicies: "critical,#{policy}" } }

  def root(**options)
    Certificate.issue('root.test', **options)
  end

  def middle(issuer = root, name: 'middle.test', **options)
    Certificate.issue(name, by: issuer, ca: true, **options)
  end

  def leaf(issuer = root, **options)
    Certificate.issue('lab.test', by: issuer, **options)
  end

  def pinned(**options)
    [leaf(**options)] * 2
  end

  def length(limit)
    { with: { basicConstraints: "critical,CA:TRUE,pathlen:#{limit}" } }
  end

  def limited_to(names)
    { with: { nameConstraints: "critical,#{names}" } }
  end

  def curve(name)
    { key: OpenSSL::PKey::EC.generate(name) }
  end

  def rsa(bits)
    { key: OpenSSL::PKey::RSA.new(bits) }
  end

  # Puts the cluster behind `shown`, and returns the same settings as options for Nomad's CLI.
  def serve(shown, trusted = shown.issuers.last || shown, chain = shown.issuers[0...-1])
    plain = FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt'))
    url = "https://127.0.0.1:#{Relay.open(shown.listener(chain: chain), plain.url).port}"
    file = write_file('trusted.pem', Array(trusted).map(&:pem).join)
    use(kubeconfig(cluster: { 'server' => url, 'tls-server-name' => 'lab.test', 'certificate-authority' => file }))
    ["-address=#{url}", '-tls-server-name=lab.test', "-ca-cert=#{file}"]
  end

  {
    'what a CA signed' => -> { leaf },
    "the server's own certificate" => -> { pinned },
    'a self-signed certificate that is marked as a CA' => -> { leaf(nil) },
    'a self-signed certificate that is not' => -> { leaf(nil, ca: false) },
    'a server that its root marked as a CA' => -> { leaf(root(**length(0)), ca: true) },
    'a version 1 root' => -> { leaf(root(version: 1)) },
    'path lengths that are just enough' => -> { leaf(middle(middle(root(**length(2)), name: 'a', **length(1)))) },
    'an intermediate as the CA' => -> { middle.then { |it| [leaf(it), it] } },
    'anyExtendedKeyUsage' => -> { leaf(middle(root(**for_anything), **for_anything), **for_anything) },
    'critical policies in the root' => -> { leaf(root(**policies)) },
    'a name within the constraints' => -> { leaf(root(**limited_to('permitted;DNS:lab.test'))) },
    'RSA with SHA-512 above P-384' => -> { leaf(middle(root(**rsa(2048)), digest: 'SHA512', **curve('secp384r1'))) },
    'a root that signed itself with SHA-1' => -> { leaf(root(digest: 'SHA1')) },
    'a renewed root beside the expired one' => -> { root.then { |it| [leaf(it), [root(key: it.key, **past), it]] } },
    'a second path, after one that may not sign' => lambda {
      good = middle
      [leaf(good), good.issuers, [middle(good.issuers.last, key: good.key, **cannot_sign), good, *good.issuers]]
    },
  }.each do |what, certificates|
    it "is trusted with #{what}" do
      serve(*instance_exec(&certificates))
      expect_both('admin')
    end
  end

  {
    'a stranger as the root' => ['leads to no trusted CA', -> { [leaf, Certificate.issue('stranger')] }],
    'a missing intermediate' =>
      ['issuer is "CN=middle.test"', -> { leaf(middle).then { |it| [it, it.issuers[1], []] } }],
    "the root's twin" => ["doesn't fit its CA's key", -> { [leaf, root] }],
    "the root's twin, above a CA" => ["doesn't fit its CA's key", -> { [leaf(ca: true), root] }],
    'another name' => ['name lab.test: it is for a.test', -> { pinned(with: { subjectAltName: 'DNS:a.test' }) }],
    'only a common name' => ['no subjectAltName', -> { leaf(with: { subjectAltName: nil }) }],
    'an expired pinned certificate' => ['"CN=lab.test" expired on', -> { pinned(**past) }],
    'an early pinned certificate' => ['is not valid before', -> { pinned(valid: [600, 900]) }],
    'an expired intermediate' => ['"CN=middle.test" expired on', -> { leaf(middle(**past)) }],
    'an expired root' => ['"CN=root.test" expired on', -> { leaf(root(**past)) }],
    'a pinned certificate for clients' => ['lacks serverAuth', -> { pinned(**for_clients) }],
    'an intermediate for clients' => ['"CN=middle.test" is not for servers', -> { leaf(middle(**for_clients)) }],
    'a root for clients' => ['"CN=root.test" is not for servers', -> { leaf(root(**for_clients)) }],
    'the twin of a self-signed certificate' => ["doesn't fit its CA's key", -> { [leaf(nil), leaf(nil)] }],
    'a renewal of a self-signed certificate' =>
      ['is not that certificate', -> { leaf(nil).then { |it| [leaf(nil, key: it.key), it] } }],
    'a renewal of the pinned certificate' =>
      ['no trusted CA', -> { leaf.then { |it| [leaf(it.issuers.last, key: it.key), it] } }],
    'a root that is no CA' => ['not marked as a CA', -> { leaf(root(ca: false)) }],
    'a root that is no CA, above one' => ['not marked as a CA', -> { leaf(root(ca: false), ca: true) }],
    'an intermediate that is no CA' => ['not marked as a CA', -> { leaf(middle(ca: false)) }],
    "more than the root's path length" => ['path length of 0', -> { leaf(middle(root(**length(0)))) }],
    "more than an intermediate's" => ['path length', -> { leaf(middle(middle(name: 'a', **length(0)))) }],
    'a root that may not sign' => ['"CN=root.test" may not sign', -> { leaf(root(**cannot_sign)) }],
    'an intermediate that may not sign' => ['"CN=middle.test" may not sign', -> { leaf(middle(**cannot_sign)) }],
    'an unknown critical extension in the root' => ['not supported: 1.2.3.4', -> { leaf(root(**unknown)) }],
    'one in an intermediate' => ['not supported: 1.2.3.4', -> { leaf(middle(**unknown)) }],
    'one in a pinned certificate' => ['not supported: 1.2.3.4', -> { pinned(**unknown) }],
    'a name outside the constraints' => ['name constraints', -> { leaf(root(**limited_to('permitted;DNS:a.test'))) }],
    'a CA outside them' => ['name constraints', -> { leaf(root(**limited_to('excluded;DNS:lab.test')), ca: true) }],
    'critical constraints of an unknown kind' =>
      ['not supported: nameConstraints', -> { leaf(root(**limited_to('permitted;RID:1.2.3.4'))) }],
    'a malformed URI' => ['a..b', -> { leaf(with: { subjectAltName: 'DNS:lab.test,URI:spiffe://a..b/x' }) }],
    'a malformed name under constraints' => ['"nobody"', lambda {
      leaf(root(**limited_to('permitted;DNS:lab.test')), with: { subjectAltName: 'DNS:lab.test,email:nobody' })
    }],
    'an underscore in a PrintableString' => ['its encoding forbids', lambda {
      leaf.tap do |it|
        it.x509.subject = OpenSSL::X509::Name.new([['CN', 'a_b', OpenSSL::ASN1::PRINTABLESTRING]])
        it.x509.sign(it.issuers.last.key, 'SHA256')
      end
    }],
    'a mask with a gap' =>
      ['malformed extension', -> { leaf(root(**limited_to('permitted;IP:10.0.0.0/255.0.255.0'))) }],
    'SHA-1' => ['not supported: ECDSA with SHA-1', -> { leaf(digest: 'SHA1') }],
    'a negative serial number' => ['negative serial', -> { leaf(serial: -5) }],
    'an extension twice' => ['1.2.3.4 twice', -> { leaf(with: { '1.2.3.4' => ['DER:05:00'] * 2 }) }],
    'a malformed extension' => ['malformed extension', -> { leaf(with: { certificatePolicies: 'DER:05:00' }) }],
    'a critical key identifier in the root' =>
      ['malformed extension', -> { leaf(root(with: { subjectKeyIdentifier: 'critical,DER:04:01:01' })) }],
    'a needless certificate on an unknown curve' =>
      ['key that is not supported', -> { leaf.then { |it| [it, it.issuers, [middle(**curve('secp256k1'))]] } }],
  }.each do |what, (reason, certificates)|
    it "is refused by both with #{what}" do
      serve(*instance_exec(&certificates))
      expect(ask_kubectl).to exit_with(1, /x509|certificate/)
      expect(ask_tautline).to exit_with(1, 'TLS failed', reason)
    end
  end

  # Go evaluates policies since 1.24, and an installed kubectl may be older.
  {
    'requires an explicit policy' => { policyConstraints: 'requireExplicitPolicy:0' },
    'maps anyPolicy' => { certificatePolicies: policy, policyMappings: '2.5.29.32.0:1.2.3' },
  }.each do |reason, extensions|
    it "is refused, as by Nomad's CLI, with an intermediate that #{reason}" do
      options = serve(leaf(middle(with: extensions)))
      expect(run_command('nomad', 'operator', 'api', *options, '/version')).to exit_with(1, /x509.*polic/)
      expect(ask_tautline).to exit_with(1, 'TLS failed', reason)
    end
  end

  {
    'ECDSA with SHA-512' => ['signature that is not supported: ECDSA with SHA-512', -> { leaf(digest: 'SHA512') }],
    'a P-521 root' => ['key that is not supported: ECDSA with P-521', -> { leaf(root(**curve('secp521r1'))) }],
    'a P-521 server' => ['not supported, such as P-521', -> { leaf(**curve('secp521r1')) }],
    'a short RSA key' => ['not supported: RSA of 1024 bits', -> { leaf(root(**rsa(1024))) }],
    'a CA as the server, under an intermediate' => ['is marked as a CA', -> { leaf(middle, ca: true) }],
    'critical policies' => ['not supported: certificatePolicies', -> { leaf(**policies) }],
    'critical policies in an intermediate' => ['"CN=middle.test" has a critical', -> { leaf(middle(**policies)) }],
    'a wildcard over one label' => ['single label', -> { leaf(with: { subjectAltName: 'DNS:*.test' }) }],
    'an empty extended key usage' => ['empty extended', -> { leaf(with: { extendedKeyUsage: 'DER:30:00' }) }],
    'seven intermediates' =>
      ['more than six', -> { leaf((1..7).reduce(root) { |above, level| middle(above, name: "m#{level}") }) }],
  }.each do |what, (reason, certificates)|
    it "is refused in words, though kubectl takes it, with #{what}" do
      serve(*instance_exec(&certificates))
      expect(ask_kubectl).to exit_with(0)
      expect(ask_tautline).to exit_with(1, 'TLS failed', reason)
    end
  end
end
