# frozen_string_literal: true

require 'puppet/application/face_base'

# `puppet kubernetes`.
class Puppet::Application::Kubernetes < Puppet::Application::FaceBase
end
