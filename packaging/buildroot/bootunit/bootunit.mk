################################################################################
#
# bootunit
#
################################################################################

# The static release binary, so that Buildroot's own Rust may be of any age.
BOOTUNIT_VERSION = 0.4.0
BOOTUNIT_SOURCE = bootunit-$(BOOTUNIT_VERSION)-linux-$(call qstrip,$(BR2_ARCH)).tar.gz
BOOTUNIT_SITE = $(call qstrip,$(BR2_PACKAGE_BOOTUNIT_SITE))

define BOOTUNIT_INSTALL_TARGET_CMDS
	$(INSTALL) -D -m 0755 $(@D)/bootunit $(TARGET_DIR)/usr/bin/bootunit
endef

# Buildroot enables the system units by their [Install] sections.
define BOOTUNIT_INSTALL_INIT_SYSTEMD
	cp -R $(@D)/initramfs/usr $(TARGET_DIR)/
	$(if $(BR2_PACKAGE_BOOTUNIT_MINIKUBE),cp -R $(@D)/initramfs/minikube/usr $(TARGET_DIR)/)
endef

$(eval $(generic-package))
