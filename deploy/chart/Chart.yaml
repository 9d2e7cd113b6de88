apiVersion: v2
name: offramp
description: Takes Kubernetes nodes out of service safely, and keeps them patched
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"  # Grants need a ValidatingAdmissionPolicy.
