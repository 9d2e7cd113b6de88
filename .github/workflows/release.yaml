# Publishes the image and the chart for a tag such as v0.3.0.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

jobs:
  publish:
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.REGISTRY }}  # The host of an OCI registry that takes the workflow's token.
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" pyproject.toml
          grep -qx "version: $version" deploy/chart/Chart.yaml
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "PLACE=${REGISTRY:?set the variable REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - run: make test
      - name: Publish the image
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --tag "$PLACE/offramp:$VERSION" .
          docker push "$PLACE/offramp:$VERSION"
      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: .*|  repository: $PLACE/offramp|" deploy/chart/values.yaml
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm package deploy/chart
          helm push "offramp-$VERSION.tgz" "oci://$PLACE/charts"
