apiVersion: v2
name: relay
description: A store-and-forward intermediary that delivers each message once and in its group's order
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
