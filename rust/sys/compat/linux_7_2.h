/* SPDX-License-Identifier: GPL-2.0 */
/* The shims that only Linux 7.2 needs. */

unsigned long softib_local_irq_save(void) { unsigned long flags; local_irq_save(flags); return flags; }
void softib_local_irq_restore(unsigned long flags) { local_irq_restore(flags); }
unsigned long softib_spin_lock_irqsave(spinlock_t *lock) { unsigned long flags; spin_lock_irqsave(lock, flags); return flags; }
bool softib_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags) { return spin_trylock_irqsave(lock, *flags); }
void softib_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags) { spin_unlock_irqrestore(lock, flags); }
