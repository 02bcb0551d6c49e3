#!/usr/bin/env bash
# Starts MinIO and Azurite on loopback with dummy keys, installing them first if need be.
#
#   scripts/peers.sh           runs every ignored test whose name contains "peer"; this
#                              also installs Chromium and its driver
#   scripts/peers.sh -- CMD    runs CMD instead; docs/testing.md lists its variables
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${LEFTOFF_PEER_TOOLS:-$root/target/peers}

fail() {
    echo "peers.sh: $*" >&2
    exit 1
}

if [[ $# -eq 0 ]]; then
    set -- cargo test --manifest-path "$root/Cargo.toml" --workspace --all-features --tests -- --ignored peer
    needs_browser=true
elif [[ $1 == -- && $# -gt 1 ]]; then
    shift
else
    fail "usage: peers.sh [-- CMD...]"
fi
for tool in curl node npm; do
    command -v "$tool" >/dev/null || fail "$tool is needed; install it and try again"
done

if [[ -n ${needs_browser:-} ]]; then
    if ! command -v "${CHROMIUM:-chromium}" >/dev/null; then
        { apt-get update -qq && apt-get install -qq --no-install-recommends chromium; } >&2 ||
            fail "Chromium is needed; install it, or name it in CHROMIUM"
    fi
    npm install --prefix "$root/scripts/browser" --ignore-scripts --no-audit --no-fund >&2
fi

minio=$tools/minio/bin/minio
azurite=$tools/azurite/node_modules/.bin/azurite-blob
if [[ ! -x $minio ]]; then
    command -v micromamba >/dev/null || fail "micromamba is needed to install MinIO"
    micromamba create --yes --quiet --prefix "$tools/minio" --channel conda-forge minio-server >&2
fi
export LEFTOFF_PEER_AWS=${LEFTOFF_PEER_AWS:-$tools/aws/bin/aws}
if [[ ! -x $LEFTOFF_PEER_AWS ]]; then
    micromamba create --yes --quiet --prefix "$tools/aws" --channel conda-forge 'awscli>=2.9' >&2
fi
if [[ ! -x $azurite ]]; then
    mkdir -p "$tools/azurite"
    npm install --prefix "$tools/azurite" --ignore-scripts --no-audit --no-fund azurite@3.35.0 >&2
fi

free_port() {
    node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => {
        process.stdout.write(String(s.address().port)); s.close(); })'
}
s3_port=$(free_port)
azure_port=$(free_port)
export LEFTOFF_PEER_BUCKET=leftoff LEFTOFF_PEER_OPEN_BUCKET=unsigned
export LEFTOFF_PEER_S3=http://127.0.0.1:$s3_port
export LEFTOFF_PEER_S3_KEY=dummyaccess LEFTOFF_PEER_S3_SECRET=dummysecret123
export LEFTOFF_PEER_AZURE_ACCOUNT=dummy LEFTOFF_PEER_AZURE_KEY=ZHVtbXkta2V5
export LEFTOFF_PEER_AZURE=http://127.0.0.1:$azure_port/$LEFTOFF_PEER_AZURE_ACCOUNT

# The command sees the peers as its only cloud, so that nothing reaches a real account.
unset "${!AWS_@}" "${!AZURE_@}" "${!GOOGLE_@}"
export AWS_ENDPOINT_URL=$LEFTOFF_PEER_S3 AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=$LEFTOFF_PEER_S3_KEY AWS_SECRET_ACCESS_KEY=$LEFTOFF_PEER_S3_SECRET
export AZURE_STORAGE_ENDPOINT=$LEFTOFF_PEER_AZURE AZURE_STORAGE_ACCOUNT_KEY=$LEFTOFF_PEER_AZURE_KEY
export AZURE_STORAGE_ACCOUNT_NAME=$LEFTOFF_PEER_AZURE_ACCOUNT
export GOOGLE_BASE_URL=$LEFTOFF_PEER_S3 GOOGLE_SKIP_SIGNATURE=true
export GOOGLE_SERVICE_ACCOUNT_KEY='{"disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}'
export NO_PROXY=127.0.0.1${NO_PROXY:+,$NO_PROXY} no_proxy=127.0.0.1${no_proxy:+,$no_proxy}

data=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$data"' EXIT

env -i HOME="$data" PATH=/usr/bin:/bin MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
    MINIO_SITE_REGION=us-east-1 MINIO_ROOT_USER="$LEFTOFF_PEER_S3_KEY" MINIO_ROOT_PASSWORD="$LEFTOFF_PEER_S3_SECRET" \
    "$minio" server --quiet --address "127.0.0.1:$s3_port" --certs-dir "$data/certs" "$data/minio" \
    >"$data/MinIO.log" 2>&1 &
pids+=($!)
(cd "$data" && AZURITE_ACCOUNTS=$LEFTOFF_PEER_AZURE_ACCOUNT:$LEFTOFF_PEER_AZURE_KEY exec "$azurite" \
    --blobHost 127.0.0.1 --blobPort "$azure_port" --inMemoryPersistence --disableTelemetry \
    --skipApiVersionCheck --silent) >"$data/Azurite.log" 2>&1 &
pids+=($!)

s3_put() {
    curl --silent --fail --max-time 10 --request PUT --aws-sigv4 aws:amz:us-east-1:s3 \
        --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" \
        --user "$LEFTOFF_PEER_S3_KEY:$LEFTOFF_PEER_S3_SECRET" "$LEFTOFF_PEER_S3/$1" "${@:2}"
}

create_bucket() {
    s3_put "$LEFTOFF_PEER_BUCKET"
}

# The GCS client speaks the XML API that MinIO has, but cannot sign for it.
create_open_bucket() {
    local bucket=$LEFTOFF_PEER_OPEN_BUCKET
    s3_put "$bucket" && s3_put "$bucket?policy=" --data '{"Version": "2012-10-17", "Statement": [{
        "Effect": "Allow", "Principal": "*", "Action": "s3:*",
        "Resource": ["arn:aws:s3:::'"$bucket"'", "arn:aws:s3:::'"$bucket"'/*"]}]}'
}

create_container() {
    local date account=$LEFTOFF_PEER_AZURE_ACCOUNT signature
    date=$(LC_ALL=C date -u '+%a, %d %b %Y %H:%M:%S GMT')
    signature=$(printf 'PUT\n\n\n\n\n\n\n\n\n\n\n\nx-ms-date:%s\nx-ms-version:2021-08-06\n%s\nrestype:container' \
        "$date" "/$account/$account/$LEFTOFF_PEER_BUCKET" |
        node -p 'crypto.createHmac("sha256", Buffer.from(process.env.LEFTOFF_PEER_AZURE_KEY, "base64"))
            .update(fs.readFileSync(0)).digest("base64")')
    curl --silent --fail --max-time 10 --request PUT --header "x-ms-date: $date" \
        --header "x-ms-version: 2021-08-06" --header "Authorization: SharedKey $account:$signature" \
        "$LEFTOFF_PEER_AZURE/$LEFTOFF_PEER_BUCKET?restype=container"
}

# A peer is ready once it has made its bucket.
await() {
    local name=$1 create=$2 until=$((SECONDS + 60))
    until "$create"; do
        ((SECONDS < until)) || fail "$name did not start: $(cat "$data/$name.log")"
        sleep 0.2
    done
}
await MinIO create_bucket
create_open_bucket || fail "MinIO refused a bucket that needs no key"
await Azurite create_container

"$@"
