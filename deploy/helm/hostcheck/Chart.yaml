apiVersion: v2
name: hostcheck
description: Finds the host faults that silently slow multi-node GPU training
type: application
version: 0.1.0
appVersion: 0.1.0
