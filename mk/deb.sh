#!/bin/sh
# Usage: mk/deb.sh DIR
# Packs the installation in DIR/root as a Debian package, beside DIR.
set -eu
umask 022
maintainer=${DEB_MAINTAINER:-$(git log -1 --format='%an <%ae>' 2>/dev/null || echo 'inferd <root@localhost>')}
cd "$1"

# dpkg-shlibdeps insists on the control file of a source package.
mkdir -p debian root/DEBIAN
touch debian/control
depends=$(dpkg-shlibdeps -O root/usr/bin/inferd)
version=$(root/usr/bin/inferd --version | awk 'NR == 1 { print $2 }')

cat >root/DEBIAN/control <<END
Package: inferd
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: $maintainer
Installed-Size: $(du -sk root | cut -f1)
Depends: ${depends#shlibs:Depends=}
Section: net
Priority: optional
Description: inference server for ONNX models on CPUs
 Serves ONNX models over HTTP, with Triton's /v2 protocol, gradients
 and a view of each model's graph.
END
echo /etc/inferd/config.json >root/DEBIAN/conffiles
cat >root/DEBIAN/postinst <<'END'
#!/bin/sh
set -e
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart inferd.service
fi
END
cat >root/DEBIAN/prerm <<'END'
#!/bin/sh
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl disable --now inferd.service
fi
END
chmod 755 root/DEBIAN/postinst root/DEBIAN/prerm
dpkg-deb --root-owner-group --build root ..
